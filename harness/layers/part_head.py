"""DGCNN's part-segmentation head, which PointNet shares."""

import torch
from torch import Tensor, nn

from harness.layers.dense import Dense
from harness.layers.dropout import Dropout
from harness.layers.edge_conv import SLOPE
from harness.layers.linear import Linear


class PartSegmenter(nn.Module):
    """Labels each point from [global feature, category code, its own feature], which `trunk.features` gives."""

    def __init__(
        self, trunk: nn.Module, feature_width: int, local_width: int, width: int, categories: int, parts: int
    ) -> None:
        super().__init__()
        self.backbone = trunk
        self.category = Dense(categories, width, SLOPE)
        self.join = Dense(feature_width + width + local_width, 4 * width, SLOPE)
        self.head = nn.Sequential(
            Dropout(0.5),
            Dense(4 * width, 4 * width, SLOPE),
            Dropout(0.5),
            Dense(4 * width, 2 * width, SLOPE),
            Linear(2 * width, parts, bias=False),
        )

    def forward(self, points: Tensor, category: Tensor) -> Tensor:
        whole, local = self.backbone.features(points)  # type: ignore[operator]
        per_cloud = torch.cat([whole, self.category(category)], 1)
        return self.head(self.join.finish(self.join.linear_on_concatenation(per_cloud, local, cloud_first=True)))
