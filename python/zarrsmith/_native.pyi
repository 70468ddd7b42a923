from collections.abc import Callable

__version__: str

def run(
    operation: str, keywords: str, variables: dict[str, str], on_progress: Callable[[int, str, int, int], None] | None
) -> tuple[str, list[str]]: ...
def main(words: list[str]) -> int: ...
