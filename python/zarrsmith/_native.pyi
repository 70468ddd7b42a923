from collections.abc import Callable, Sequence

__version__: str

def run(
    operation: str,
    keywords: str,
    variables: dict[str, str],
    on_progress: Callable[[int, str, int, int], None] | None,
    datasets: Sequence[object] = (),
) -> tuple[str, list[str]]: ...
def main(words: list[str]) -> int: ...
def set_worker_command(program: str, arguments: list[str]) -> None: ...
def serve_as_worker() -> None: ...
