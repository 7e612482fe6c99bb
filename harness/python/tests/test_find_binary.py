"""Which program the package takes for stressrun."""

import pytest
import stressrun


def program(path):
    path.parent.mkdir(parents=True)
    path.touch(0o755)
    return str(path)


def test_the_variable_comes_first_then_the_package_s_own_then_the_path(monkeypatch, tmp_path):
    monkeypatch.setattr(
        stressrun, "__file__", str(tmp_path / "env/lib/python3.9/site-packages/stressrun/__init__.py")
    )
    monkeypatch.setattr(stressrun.sysconfig, "get_path", lambda _: str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.delenv("STRESSRUN", raising=False)
    with pytest.raises(FileNotFoundError, match="pip install"):
        stressrun.find_binary()
    assert program(tmp_path / "path/stressrun") == stressrun.find_binary()
    assert program(tmp_path / "env/bin/stressrun") == stressrun.find_binary()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STRESSRUN", "named/build")
    with pytest.raises(FileNotFoundError, match="STRESSRUN is 'named/build'"):
        stressrun.find_binary()
    assert program(tmp_path / "named/build") == stressrun.find_binary()
