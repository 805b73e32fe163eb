"""`{{name}}` and `{{name:format}}` in a command's words and templates."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from distridge.errors import DistridgeError
from distridge.simulators.shell import quoted


@dataclass(frozen=True)
class Template:
    """Text with placeholders, and `where` it is. `for_shell` if a shell will read it."""

    where: str
    text: str
    for_shell: bool = False

    def formats(self, inputs: Iterable[str]) -> list[tuple[str, str]]:
        """The name and the format of each placeholder that has one."""
        return [(match["name"], match["format"]) for match in _pattern(inputs).finditer(self.text) if match["format"]]

    def filled(self, values: Mapping[str, Any]) -> str:
        """One pass, so that nothing filled in is read again. A name is matched whole, whatever characters it has."""
        pattern = _pattern(values)

        def written(match: re.Match[str]) -> str:
            if match["name"] is None:
                raise DistridgeError(f"{match[0]} in {self.where} names no input. The inputs are {list(values)}.")
            text = self._formatted(match, value := values[match["name"]])
            if not (self.for_shell and isinstance(value, str)):
                return text
            if (safe := quoted(text, pattern.sub("_", self.text[: match.start()]))) is None:
                raise DistridgeError(
                    f"At {match[0]} in {self.where}, the shell could take the label {text!r} for code. Set a variable "
                    f'at the top of the script, as in label={match[0]}, and use "$label", or choose plainer labels.'
                )
            return safe

        return pattern.sub(written, self.text)

    def _formatted(self, match: re.Match[str], value: Any) -> str:
        try:
            return format(value, match["format"] or "")
        except (ValueError, OverflowError) as error:
            advice = (
                f"the label {value!r}. Leave the format out"
                if isinstance(value, str)
                else "a number, such as .6e. The format d needs an Integer input"
            )
            raise DistridgeError(f"{match[0]} in {self.where} has no valid format for {advice}.") from error


def _pattern(inputs: Iterable[str]) -> re.Pattern[str]:
    """A match has no `name` if it only looks like one."""
    names = "|".join(map(re.escape, sorted(inputs, key=len, reverse=True)))
    known = rf"\{{\{{ *(?P<name>{names})(?::(?P<format>[^{{}}]*?))? *\}}\}}"
    return re.compile(known + r"|\{\{ *[^\W\d][\w .:+-]*\}\}")
