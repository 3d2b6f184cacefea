"""Linear, BatchNorm and activation: the unit of every point-wise network and head."""

from torch import Tensor, nn

from harness.kernels import activate, runs_on_cpu_kernels
from harness.layers.batch_norm import fold, linear_moments, normalise, scale_and_shift
from harness.layers.linear import Linear, linear
from harness.layers.linear_max import linear_max
from harness.layers.pooling import max_and_mean, normalised_max_and_mean


class Dense(nn.Module):
    """Linear, BatchNorm and LeakyReLU on the last axis, with statistics over all others. `slope` 0 is ReLU."""

    def __init__(self, inputs: int, outputs: int, slope: float = 0, bias: bool = False) -> None:
        super().__init__()
        self.linear, self.norm, self.slope = Linear(inputs, outputs, bias), nn.BatchNorm1d(outputs), slope

    def folded(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The weight and bias of the one linear layer that equals linear and BatchNorm on this input."""
        weight, bias = self.linear.weight, 0 if self.linear.bias is None else self.linear.bias

        def moments() -> tuple[Tensor, Tensor]:
            mean, variance = linear_moments(x, weight)
            return mean + bias, variance

        scale, shift = fold(self.norm, x.numel() // x.shape[-1], moments)
        return weight * scale[:, None], shift + bias * scale

    def finish(self, linear_output: Tensor) -> Tensor:
        """BatchNorm and activation, for callers that have a cheaper way to the linear layer's output."""
        if runs_on_cpu_kernels(linear_output):
            return normalise(*scale_and_shift(linear_output, self.norm), self.slope)
        return activate(self.norm(linear_output.flatten(0, -2)), self.slope).view_as(linear_output)

    def forward(self, x: Tensor) -> Tensor:
        # A narrow input's covariance costs less than normalising the output; a wide one's costs more.
        if self.training and x.shape[-1] > 8:
            return self.finish(self.linear(x))
        return linear(x, *self.folded(x), self.slope)

    def then_max(self, x: Tensor) -> Tensor:
        """The layer's maximum over the second last axis. The activation is monotone, so it can come last."""
        weight, bias = self.folded(x)
        return activate(linear_max(x, weight) + bias, self.slope)

    def then_max_and_mean(self, x: Tensor) -> Tensor:
        """The layer's maximum and mean over the points: (B, N, inputs) to (B, 2 · outputs)."""
        if runs_on_cpu_kernels(x):
            return normalised_max_and_mean(*scale_and_shift(self.linear(x), self.norm), self.slope)
        return max_and_mean(self(x))

    def linear_on_concatenation(self, per_cloud: Tensor, per_point: Tensor, cloud_first: bool) -> Tensor:
        """The linear layer on each point's features joined to its cloud's, whose share is computed once per cloud."""
        boundary = (per_cloud if cloud_first else per_point).shape[-1]
        first, second = self.linear.weight[:, :boundary], self.linear.weight[:, boundary:]
        for_cloud, for_point = (first, second) if cloud_first else (second, first)
        cloud_share = linear(per_cloud, for_cloud, self.linear.bias)[:, None]
        return linear(per_point, for_point).add_(cloud_share)
