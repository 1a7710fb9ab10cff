from unshift import progress


def test_a_file_gets_a_line_now_and_then(capsys, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    with progress.progress_bar("Reading", 60, show=True) as advance:
        for _ in range(50):
            clock[0] += 1
            advance(1)
        lines = capsys.readouterr().err.splitlines()
    assert [line.split()[-2] for line in lines] == ["20/60", "40/60"]
