import os
import re
import subprocess
import sys
from pathlib import Path

from support import ROOT

PAGE = (ROOT / "docs/tutorial.md").read_text()


def steady(text):
    """Replaces the times, hashes and uids, which differ from run to run."""
    text = re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d[+-]\d\d:\d\d", "TIME", text)
    return re.sub(r"\b[0-9a-f]{10,}\b", "HEX", text)


def test_each_step_of_the_tutorial_prints_what_it_shows(tmp_path):
    for name, code in re.findall(r"Save this as `(.+)`:\n\n```python\n((?s:.*?))```", PAGE):
        (tmp_path / name).write_text(code)
    typed = "".join(re.findall(r"```console\n(.*?)```", PAGE, re.DOTALL))
    *steps, (last, _) = re.findall(r"^\$ (.+)\n((?:[^$].*\n)*)", typed, re.MULTILINE)
    assert last == "turnlog serve"  # It does not end, and the demo's test serves a store.

    script = "".join(f"{command}\necho ====\n" for command, _ in steps)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    output = subprocess.check_output(
        ["sh", "-c", script],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        stderr=subprocess.STDOUT,
        text=True,
    )
    for (command, shown), printed in zip(steps, output.split("====\n")[:-1], strict=True):
        pattern = ".*".join(map(re.escape, steady(shown).split("...")))
        assert re.fullmatch(pattern, steady(printed)), f"$ {command}\n{printed}"
