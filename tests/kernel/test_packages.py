import importlib.util
import os
import sys
import venv
from pathlib import Path

import pytest

from banyan.core.errors import UsageError
from banyan.kernel.spec import check_python

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_plain_pip_goes_to_the_overlay_although_banyans_environment_is_active(repl):
    await repl.start(env={"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"})
    overlay = str(repl.spec.overlay)
    assert (await repl.ok("!which pip")).startswith(overlay)
    assert (await repl.ok("import sys; print(sys.executable)")).startswith(overlay)
    await repl.ok(f"%%bash\npip install --no-index {repl.build_wheel('plain_demo')}")
    assert (await repl.ok("!python -c 'import msgspec, plain_demo; print(plain_demo.__file__)'")).startswith(
        overlay
    )
    await repl.start()
    assert await repl.ok("import plain_demo; plain_demo.value") == "42"
    importlib.invalidate_caches()
    assert importlib.util.find_spec("plain_demo") is None


async def test_a_bare_interpreter_hosts_a_kernel_and_installs_into_the_overlay(repl, tmp_path):
    bare = tmp_path / "bare"
    venv.create(bare, symlinks=True)
    python = str(bare / "bin" / "python")
    await check_python(python)
    await repl.start(python=python)
    assert await repl.ok("import sys; print(sys.prefix)") == str(bare)
    for absent in ("msgspec", "psutil", "magic_demo"):
        assert "ModuleNotFoundError" in (await repl.run(f"import {absent}")).output
    await repl.ok(f"%pip install --no-index {repl.build_wheel('magic_demo')}")
    await repl.ok("import magic_demo\nf = lambda: magic_demo.value")
    await repl.restart()
    assert await repl.ok("f()") == "42"
    assert not list(bare.rglob("magic_demo*"))


async def test_another_python_on_the_path_keeps_its_place(repl, tmp_path):
    (tmp_path / "python").symlink_to("/bin/sh")
    await repl.start(env={"PATH": f"{tmp_path}{os.pathsep}{os.defpath}"})
    assert await repl.ok("!which python") == str(tmp_path / "python")


@pytest.mark.parametrize(
    ("script", "message"), [(None, "Cannot run"), ("", "like Python"), ("echo 3.9", "3.9")]
)
async def test_an_unfit_interpreter_is_a_usage_error(tmp_path, script, message):
    path = tmp_path / "python"
    if script is not None:
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o700)
    with pytest.raises(UsageError, match=message):
        await check_python(str(path))
