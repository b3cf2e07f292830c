from support.model_server import cell, reply

SKILL = '''
from rlm import host_request

async def run(text: str, top_k: int = 1, tags: list[str] | None = None, loud=False):
    """Count 100% of the words."""
    return await host_request("goal.get") if text == "host" else [text, top_k + 1, tags, loud]
'''


async def test_a_skills_script_becomes_a_command(lab):
    folder = lab.project / ".agents/skills/word-count"
    (folder / "src/word_count").mkdir(parents=True)
    (folder / "SKILL.md").write_text("---\nname: word-count\ndescription: Counts.\n---\n")
    (folder / "src/word_count/__init__.py").write_text(SKILL)
    scripts = '[project.scripts]\nword_count = "rlm.skill:cli"\npython = "rlm.skill:cli"\n'
    (folder / "pyproject.toml").write_text(scripts)
    commands = [
        "word_count --text 'a b' --top-k 2 --tags x y --loud",
        "word_count --help",
        "word_count --text host",
    ]
    run = await lab.run([cell(*(f"!{each}" for each in commands)), reply("ok")])
    assert run.outputs[0] == "['a b', 3, ['x', 'y'], True]"
    assert "of the words" in run.outputs[1] and "call it from a cell" in run.outputs[2]
