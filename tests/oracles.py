"""Each fused layer as papers write it: what tests hold it to, and the benchmarks' baseline."""

import torch
import torch.nn.functional as F

from harness.backbones import transformer
from harness.geometry import plain
from harness.layers.attention import Block
from harness.layers.dense import Dense
from harness.layers.dropout import Dropout
from harness.layers.edge_conv import EdgeConv
from harness.layers.patch_embedding import PatchEmbedding


def dense(self, x):
    rows = self.norm(self.linear(x.flatten(0, -2)))
    return (F.leaky_relu(rows, self.slope) if self.slope else rows.relu()).unflatten(0, x.shape[:-1])


def dense_then_max(self, x):
    return dense(self, x).max(-2).values


def dense_then_max_and_mean(self, x):
    return max_and_mean(dense(self, x))


def linear_on_concatenation(self, per_cloud, per_point, cloud_first):
    per_cloud = per_cloud[:, None].expand(-1, per_point.shape[1], -1)
    return self.linear(torch.cat([per_cloud, per_point] if cloud_first else [per_point, per_cloud], 2))


def edge_conv(self, x):
    neighbours = plain.gather(x, plain.knn(x.detach(), x.detach(), self.k))
    own = x[:, :, None].expand_as(neighbours)
    edges = dense(self.first, torch.cat([neighbours - own, own], 3))
    return (dense(self.second, edges) if self.second else edges).max(2).values


def patch_embedding(self, patches, trained=None):
    features = self.widen(dense(self.first, patches))
    pooled = features.max(2, keepdim=True).values.expand_as(features)
    tokens = self.out(dense(self.mix, torch.cat([pooled, features], 3))).max(2).values
    return tokens if trained is None else torch.cat([tokens[:, :trained], tokens[:, trained:].detach()], 1)


def block(self, x, rows=None, mask=None):
    def drop_path(branch):
        if not self.training or self.drop_path == 0:
            return branch
        return branch * (torch.rand(len(x), 1, 1, device=x.device) >= self.drop_path) / (1 - self.drop_path)

    q, k, v = self.qkv(self.norm1(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
    scores = q @ k.mT / q.shape[-1] ** 0.5
    scores = scores if mask is None else scores.masked_fill(~mask.unsqueeze(-3), -torch.inf)
    weights = self.attention_dropout(scores.softmax(-1))
    x = x + drop_path(self.dropout(self.proj((weights @ v).transpose(1, 2).flatten(2))))
    x = x + drop_path(self.dropout(self.fc2(self.dropout(F.gelu(self.fc1(self.norm2(x)))))))
    return x if rows is None else x[:, rows]


def max_and_mean(x):
    return torch.cat([x.max(1).values, x.mean(1)], 1)


def interpolate(points, centres, features, eps):
    distances, nearest = torch.cdist(points, centres).topk(3, largest=False)
    weights = 1 / (distances.square() + eps)
    return (plain.gather(features, nearest) * (weights / weights.sum(2, keepdim=True))[..., None]).sum(2)


def token_segmenter(self, points, category):
    backbone = self.backbone
    centres = backbone.centres(points)
    tokens = self.tokens(points, centres)
    spread = interpolate(points, centres, tokens, backbone.settings.interpolation_eps)
    local = self.refine(self.spread(torch.cat([points, spread], 2)))
    per_cloud = torch.cat([max_and_mean(tokens), self.category(category)], 1)
    return self.head(self.join.finish(linear_on_concatenation(self.join, per_cloud, local, cloud_first=False)))


def swap_in(monkeypatch):
    monkeypatch.setattr(Dense, "forward", dense)
    monkeypatch.setattr(Dense, "then_max", dense_then_max)
    monkeypatch.setattr(Dense, "linear_on_concatenation", linear_on_concatenation)
    monkeypatch.setattr(Dense, "then_max_and_mean", dense_then_max_and_mean)
    monkeypatch.setattr(Dropout, "forward", torch.nn.Dropout.forward)
    monkeypatch.setattr(EdgeConv, "forward", edge_conv)
    monkeypatch.setattr(PatchEmbedding, "forward", patch_embedding)
    monkeypatch.setattr(Block, "forward", block)
    monkeypatch.setattr(transformer.TokenSegmenter, "forward", token_segmenter)
    monkeypatch.setattr(transformer, "max_and_mean", max_and_mean)
