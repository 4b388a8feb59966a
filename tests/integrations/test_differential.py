"""Under Lightning, our classes give what a stock loader over a list gives, and resume to the unbroken run."""

import pytest
from scripts.launching import launch

pytest.importorskip("lightning")
from scripts.differential import check, write_files

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.mark.parametrize("number", range(60))
def test_on_one_rank(tmp_path, number):
    write_files(tmp_path)
    check(number, tmp_path)


def test_on_two_ranks(tmp_path):
    write_files(tmp_path)
    launch("differential.py", 100, 125, folder=tmp_path, ranks=2)
