"""The text benchmarks from a stand-in hub and from local files, which have the sources' layouts and invented rows."""

import hashlib
import io
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pyarrow
import pyarrow.parquet
import pytest

from banyan.core.errors import UsageError
from banyan.evals import benchmarks
from banyan.evals.benchmarks import sources
from banyan.evals.grading import SandboxGrader
from support.script import cell, reply


def parquet(*rows):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file, row_group_size=2)
    return file.getvalue()


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def whole(value):
    return json.dumps(value, indent=1, ensure_ascii=False).encode()


def synth(id, dataset, context_len):
    return {
        "id": id, "dataset": dataset, "context_len": context_len, "context_window_text": f"{dataset} text",
        "context_window_text_with_labels": "LABELS", "question": "How many?", "answer": "[12]",
        "answer_type": "ANSWER_TYPE.NUMERIC",
    }  # fmt: skip


def pro(id, language, task):
    return {
        "id": id, "context": "文 long text", "language": language, "token_length": "8k", "primary_task": "T",
        "secondary_task": f"{task} Name", "difficulty": "Easy", "question_nonthinking": "Which?",
        "question_thinking": "Think.", "answer": ["a", "b"],
    }  # fmt: skip


def longcot(template, prompt, answer):
    return parquet({"question_id": "1", "template": template, "prompt": prompt, "answer": json.dumps(answer)})


CHOICES = {f"choice_{letter}": letter.lower() for letter in "ABCD"}
V2 = {"_id": "v", "domain": "Code", "difficulty": "easy", "length": "short", "question": "Cost of $C_A$?", "answer": "B", "context": "long text", **CHOICES}  # fmt: skip
CODING = {"id": 7, "prompt": "Write one().", "test_code": "assert one() == 1", "metadata": {"expected_styles": {"indent": ["indent_2"], "quotes": None}}}  # fmt: skip
CHAT = [{"role": role, "content": text} for role, text in [("system", "Be terse."), ("user", "Hi"), ("assistant", "Yo"), ("user", "Name it")]]  # fmt: skip
STEPS = [{"type": "llm", "exec": "Quote {response}"}, {"type": "code", "exec": "def check_following(r):\n    return r == 'QUOTED'"}]  # fmt: skip
MATH = "analogues/math"
REPOS = {
    "oolongbench/oolong-synth": {
        "data/test-00000-of-00002.parquet": parquet(synth(1, "imdb", 131072), synth(2, "yahoo", 1024)),
        "data/test-00001-of-00002.parquet": parquet(synth(3, "imdb", 1024), synth(4, "yahoo", 131072)),
        "data/validation-00000-of-00001.parquet": parquet(synth(5, "spam", 32768), synth(6, "trec_coarse", 32768)),
    },
    "oolongbench/oolong-real": {
        "dnd/test.jsonl": lines({"id": "r", "context_window_text": "rolls", "question": "How many?", "answer": "7"}),
        "toy_dnd/test.jsonl": b"not this",
    },
    "mit-oasys/oolong-pairs": {"data/oolong-pairs-32768.json": whole([{"id": "1", "question": "Who?", "answer": ["(1, 2)"]}])},
    "dianetc/OBLIQ-Bench": {
        f"{MATH}/corpus/corpus.jsonl": lines(*({"_id": name, "text": name * 2} for name in "abq")),
        f"{MATH}/queries+qrels/queries.jsonl": lines({"_id": "q", "text": "Prove {it}."}),
        f"{MATH}/queries+qrels/qrels.tsv": b"query-id\tcorpus-id\tscore\r\nq\tb\t2\r\n",
        f"{MATH}/queries+qrels/per_query_excluded_ids.json": whole({"q": ["q"]}),
        "analogues/writing/corpus/corpus.jsonl": b"not this",
    },
    "zai-org/LongBench-v2": {"data.json": whole([V2])},
    "caskcsg/LongBench-Pro": {
        "longbench_pro.json": whole([pro("c", "Chinese", "T3.1"), pro("s", "English", "T4.1"), pro("e", "English", "T10.2")])
    },
    "jhu-clsp/ManyIH-Bench": {
        "coding/test-00000-of-00001.parquet": parquet(CODING),
        "instruction_following/test-00000-of-00001.parquet": parquet({"id": 3, "input": CHAT, "constraints": [{"evaluation": STEPS}]}),
    },
    "LongHorizonReasoning/LongCoT": {
        "data/logic/easy.parquet": longcot("Dungeon", "Grid layout: [[9]]\nGrid layout: [[0, -4], [-1, -2]]", None),
        "data/cs/easy.parquet": longcot("HM", "Infer.", {"q1": "Nat", "checkpoint_indices": [1]}),
        "data/chemistry/easy.parquet": longcot("easy1", "React.", "CCO"),
        "data/chess/easy.parquet": longcot("piece_combinations", "Count.", "12"),
        "data/math/easy.parquet": longcot("dag", "Solve.", ["1/2", "3"]),
        "data/math/hard.parquet": b"not this",
    },
}  # fmt: skip

# For each benchmark: its tasks' ids, what the model must be shown, and the right reply to each.
RUNS = {
    "oolong_synth": (["4"], "yahoo text", "Answer: 12"),
    "oolong_real": (["r"], "rolls", "\\boxed{7}"),
    "oolong_pairs": (["1"], "trec_coarse text", "(2, 1)"),
    "obliq_bench": (["q"], "Prove {it}.", 'Not [x, y] but ["q", "b", "b", "a"]'),
    "longbench_v2": (["v"], "Cost of $C_A$?", "The correct answer is (B)"),
    "longbench_pro": (["e"], "文 long text", "[Answer]\nB\nA"),
    "manyih_coding": (["7"], "[[Privilege N]]", "```python\ndef one():\n  return 1\n```"),
    "manyih_if": (["3"], "<assistant>\nYo", "Bob"),
    "longcot_mini": (
        ["logic/1", "cs/1", "chemistry/1", "chess/1", "math/1"],
        "Grid layout",
        ["solution = 4", '{"q1": "Nat"}', "solution = OCC", "12", "[1 / 2, 3]"],
    ),
}


@pytest.fixture
def hub(tmp_path):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            _, owner, name, verb, _, *rest = (
                unquote(urlsplit(self.path).path).removeprefix("/api")[1:].split("/")
            )
            files, commit = hub.repos.get(f"{owner}/{name}"), self.path.split("/")[5]
            if files is None:
                return self.send_error(404)
            if verb == "revision":
                body = whole({"id": f"{owner}/{name}", "sha": "c" * 40})
            elif verb == "tree":
                body = whole([{"type": "file", "path": path, "size": len(data), "oid": hashlib.sha1(data).hexdigest()} for path, data in files.items()])  # fmt: skip
            else:
                body = files["/".join(rest)]
                hub.sent.append(body)
            self.send_response(200)
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub:
        hub.repos, hub.sent = REPOS, []
        hub.env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path / "hf"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }
        threading.Thread(target=hub.serve_forever, args=(0.01,)).start()
        yield hub
        hub.shutdown()


@pytest.fixture
def copies(tmp_path):
    for repo, files in REPOS.items():
        for name, content in files.items():
            path = tmp_path / "copies" / repo / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    return tmp_path / "copies"


def load(name, data, **options):
    return list(benchmarks.create(benchmarks.find(name), data, options).tasks())


def attempts(folder):
    return [json.loads(line) for line in (folder / "attempts.jsonl").read_text().splitlines()]


def test_each_benchmark_downloads_only_what_it_needs(hub):
    code = "import sys; from banyan.evals.benchmarks import find; print([[t.id for t in find(n)().tasks()] for n in sys.argv[1:]])"
    done = subprocess.run([sys.executable, "-c", code, *RUNS], env=hub.env, capture_output=True, text=True)
    assert done.stdout.strip() == str([ids for ids, _, _ in RUNS.values()]), done.stderr
    assert b"not this" not in hub.sent


@pytest.mark.parametrize("name", RUNS)
async def test_a_right_reply_to_a_local_copy_scores_1(copies, name):
    async def judge(prompt):
        return "QUOTED" if prompt == "Quote Bob" else "?"

    ids, shown, right = RUNS[name]
    benchmark = benchmarks.find(name)(copies)
    tasks = list(benchmark.tasks())
    assert [task.id for task in tasks] == ids
    assert shown in f"{tasks[0].system} {tasks[0].prompt} {tasks[0].context}" and "LABELS" not in str(tasks)
    for task, response in zip(tasks, right if isinstance(right, list) else [right], strict=True):
        score = await benchmark.score_saved({"id": task.id, "response": response}, SandboxGrader(judge))
        assert score.value == 1, task.id


def test_a_download_is_kept_from_the_agent_and_serves_offline(cli, server, hub, tmp_path):
    look = f"import glob\nprint(context, [open(p).read() for p in glob.glob('{tmp_path}/hf/hub/*/blobs/*')])"
    server.script = lambda seen: reply(seen.last) if seen.step else cell(look)
    cli("eval", "run", "oolong_real", "--out", tmp_path / "out", env=hub.env)
    assert list(tmp_path.glob("hf/hub/*/blobs/*"))
    assert "rolls []" in attempts(tmp_path / "out")[0]["response"]

    saved = tmp_path / "saved.jsonl"
    saved.write_bytes(lines({"id": "r", "response": "\\boxed{8}"}))
    out, _ = cli("eval", "score", "oolong_real", saved, "--json", env=hub.env | {"HF_HUB_OFFLINE": "1"})
    assert json.loads(out)[0]["score"] == 0.75

    hub.repos = {}
    _, error = cli("eval", "run", "longbench_v2", env=hub.env, code=2)
    assert "Could not download zai-org/LongBench-v2" in error and "--data" in error


def test_options_select_items(copies):
    assert [task.id for task in load("oolong_synth", copies, dataset="all", context_len="1k")] == ["2", "3"]
    assert [task.id for task in load("oolong_synth", copies, dataset="spam", context_len="all")] == ["5"]
    assert [task.prompt for task in load("longbench_pro", copies, language="chinese", thinking=True)] == [
        "Think."
    ]
    assert load("obliq_bench", copies / "dianetc/OBLIQ-Bench" / MATH)[0].context == {"a": "aa", "b": "bb"}
    for name, options, message in [
        ("oolong_synth", {"context_len": 5}, "no test items of dataset yahoo, context_len 5"),
        ("oolong_pairs", {"context_len": "1k"}, "no file like oolong-pairs-1024.json"),
        ("longbench_v2", {"length": "huge"}, "Choose from short"),
    ]:
        with pytest.raises(UsageError, match=message):
            load(name, copies, **options)


def test_official_prompts_come_from_a_checkout(tmp_path):
    for name, content in {
        "data.json": whole([V2]),
        "prompts/0shot.txt": b"$DOC$\r\n$Q$ $C_B$",
        "manyih/data/coding.json": whole({"config": {}, "data": [CODING]}),
        "manyih/coding/prompts.py": b"1 / 0\nP = {('scalar', 'boundary'): 'no', ('ordinal', 'boundary'): 'Theirs'}",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    (question,), (coding,) = load("longbench_v2", tmp_path), load("manyih_coding", tmp_path / "manyih/data")
    assert question.prompt == "(The text is given as the input.)\nCost of $C_A$? b"
    assert coding.system == "Theirs"
    assert question.tags["prompt"] == coding.tags["prompt"] == "official"


def test_a_linked_file_is_a_secret_too(copies, tmp_path):
    real = copies / "zai-org/LongBench-v2/data.json"
    (snapshot := tmp_path / "snapshot").mkdir()
    (snapshot / "data.json").symlink_to(real)
    benchmark = benchmarks.create(benchmarks.find("longbench_v2"), snapshot, {})
    list(benchmark.tasks())
    assert {snapshot.resolve(), real.resolve()} <= set(benchmark.secrets())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_array_is_read_a_row_at_a_time(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(sources, "_CHUNK_CHARS", 7)
    rows, path = [{"text": 'é"], {' * number} for number in range(9)], tmp_path / "rows.json"
    path.write_text(whole(rows).decode(), encoding, newline="\r\n")
    assert list(sources.read_rows([path], ["text"])) == rows
    with pytest.raises(UsageError, match=r"Row 1 of .* lacks answer"):
        list(sources.read_rows([path], ["answer"]))

    path.write_text(whole(rows).decode()[:-20], encoding)
    cut = sources.read_rows([path], ["text"])
    assert next(cut) == rows[0]
    with pytest.raises(UsageError, match="cut short"):
        list(cut)
