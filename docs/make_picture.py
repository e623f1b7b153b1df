"""Writes terminal.svg, the README's picture, from a real run. Run it on an idle machine."""

import contextlib
import io
import tempfile
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI

from podrace.cli.options import flag_layers
from podrace.cli.view import LiveView
from podrace.config.layers import target_layer
from podrace.training.launch import start_run

# Rich's own template fetches a font.
SVG = """\
<svg viewBox="0 0 {width} {height}" width="820" xmlns="http://www.w3.org/2000/svg">
<style>
text {{ font: {char_height}px Menlo, Consolas, "DejaVu Sans Mono", monospace }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">{backgrounds}{matrix}</g>
</svg>
"""


class LastFrameView(LiveView):
    """The live view, adapted to a console that is not a terminal.

    There Rich draws only the last frame. It does not wrap notes or print the last newline.
    """

    def note(self, text: str) -> None:
        text = text.replace(f"{Path.cwd()}/", "")
        self._console.print(text, markup=False, highlight=False)

    def close(self) -> None:
        super().close()
        self._console.line()


def picture() -> str:
    """Train CartPole, and return what the terminal shows at the end, as SVG."""
    console = Console(file=io.StringIO(), record=True, width=100, color_system="truecolor")
    console.print("$ podrace train CartPole-v1 --target-return 475", style="bold", highlight=False)
    layers = [target_layer("CartPole-v1"), *flag_layers(None, target_return=475)]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        start_run(layers, None, None, None, LastFrameView(console), auto_by_default=True)
    return console.export_svg(title="", theme=MONOKAI, code_format=SVG, unique_id="p")


if __name__ == "__main__":
    Path(__file__).with_name("terminal.svg").write_text(picture(), encoding="utf-8")
