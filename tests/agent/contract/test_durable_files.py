from concurrent.futures import ThreadPoolExecutor

from longbrush_agent.contract.files import write_durably


def test_threads_may_write_one_file_at_once(tmp_path):
    path, contents = tmp_path / "cover.jpg", [bytes([n]) * 50_000 for n in range(64)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda data: write_durably(path, data), contents))
    assert path.read_bytes() in contents
    assert list(tmp_path.iterdir()) == [path]
