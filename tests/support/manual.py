"""The Python examples in the manual's pages."""

import ast
import inspect
import re


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


async def run_example(code, page, names):
    label = f"{page.name}, example {examples(page).index(code) + 1}"
    result = eval(compile(code, label, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    if inspect.iscoroutine(result):
        await result
