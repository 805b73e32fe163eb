import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def figures(text):
    return [float(number) for number in re.findall(r"\d[\d.]*(?:e-\d+)?", text.rstrip("."))]


@pytest.mark.slow
def test_the_first_command_of_the_readme_answers_its_four_questions(tmp_path):
    command = [sys.executable, ROOT / "examples/beam.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    questions, readme = re.findall(r".*\?\n", result.stdout), (ROOT / "README.md").read_text()
    assert [question in readme for question in questions] == [True] * 4

    answers = re.findall(r"(.*), from \d+ runs\. The truth is (.*)", result.stdout)
    for (answer, truth), tolerance in zip(answers, [0.002, 0.02, 0.005, 0.1], strict=True):
        assert figures(answer)[0] == pytest.approx(figures(truth)[0], rel=tolerance)
    assert "load" in answers[1][0]
    assert "sag" in (tmp_path / "beam-study/report.html").read_text()
