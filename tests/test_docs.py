"""Every Python block of the manual runs, a page at a time. As a script, this redraws the manual's plots."""

import contextlib
import io
import re

import matplotlib.pyplot as plt
import pytest

import gaussjax as gj
from tests.helpers import ROOT

pytestmark = pytest.mark.usefixtures("standard_promotion")  # other libraries run_page here

# A block, and the picture that follows it, if one does.
BLOCK = re.compile(r"```python\n(.*?)```(?:\s*!\[[^\]]*\]\(([^)]+)\))?", re.DOTALL)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())]


def run_page(page, save=False):
    """A comment after `print(...)` is what the line must print."""
    namespace = {"__name__": page.stem}
    for code, picture in BLOCK.findall(page.read_text()):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(compile(code, str(page), "exec"), namespace)
        for expected in re.findall(r"^print\(.*\)  # (.*)$", code, re.MULTILINE):
            assert expected in output.getvalue().splitlines(), output.getvalue()
        if picture:
            assert plt.get_fignums()
            plt.savefig(page.parent / picture if save else io.BytesIO(), dpi=80)
            plt.close("all")


@pytest.mark.filterwarnings("error::gaussjax.ConvergenceWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.sweep
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page)


def test_the_reference_lists_every_public_name():
    text = (ROOT / "docs/api.md").read_text()
    assert set(re.findall(r"::: gaussjax\.(?:\w+\.)*(\w+)", text)) == set(gj.__all__)
    names = {
        *gj.__all__,
        *(f"{module}.{name}" for module in ("interop", "plot") for name in getattr(gj, module).__all__),
    }
    assert set(re.findall(r"^\| `([\w.]+)`", text, re.MULTILINE)) == names - {"interop", "plot"}


if __name__ == "__main__":
    plt.rcParams["figure.figsize"] = 6, 4
    for name in ("tutorial", "state_space"):
        run_page(ROOT / f"docs/{name}.md", save=True)
