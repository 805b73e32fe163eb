"""What a set of runs holds, from its metadata alone."""

from dataclasses import dataclass
from typing import Any

from distridge.data.samples import Samples
from distridge.results.summaries import counted

SHOWN_INPUTS = 20


@dataclass(frozen=True)
class Contents:
    samples: Samples

    def to_dict(self) -> dict[str, Any]:
        samples = self.samples
        return {
            "rows": len(samples),
            "inputs": samples.inputs.to_list(),
            "outputs": list(samples.outputs),
            "output_details": samples.layout.stored_details(),
            "grad_units": None if samples.grad is None else samples.grad_units,
            "arrays": {name: {"shape": a.shape, "chunks": a.chunks} for name, a in samples.arrays.items()},
        }

    def __str__(self) -> str:
        samples, inputs = self.samples, self.samples.inputs
        gradients = "no gradients" if samples.grad is None else f"gradients in {samples.grad_units} units"
        lines = [f"{counted(len(samples), 'run')} of {counted(len(inputs), 'input')}, with {gradients}"]
        lines.append(f"Outputs: {samples.layout}")
        lines.append("Inputs:")
        width = max(map(len, inputs.names[:SHOWN_INPUTS]))
        for name, distribution, unit in zip(
            inputs.names[:SHOWN_INPUTS], inputs.distributions, inputs.units, strict=False
        ):
            lines.append(f"  {name:<{width}}  {distribution or 'undeclared'}" + (f", in {unit}" if unit else ""))
        if len(inputs) > SHOWN_INPUTS:
            lines.append(f"  and {len(inputs) - SHOWN_INPUTS:,} more")
        if pairs := [f"{inputs.names[a]} and {inputs.names[b]} {value:g}" for a, b, value in inputs.pairs]:
            lines.append(f"Correlations: {', '.join(pairs[:SHOWN_INPUTS])}" + ", …" * (len(pairs) > SHOWN_INPUTS))
        lines += [f"Shares that sum to 1: {', '.join(inputs.names[c] for c in group)}" for group in inputs.shares]
        lines.append("Arrays:")
        lines += [f"  {name:<6}  {array.shape} in chunks of {array.chunks}" for name, array in samples.arrays.items()]
        return "\n".join(lines)
