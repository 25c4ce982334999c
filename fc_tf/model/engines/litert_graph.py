"""`Graph`'s operations in LiteRT."""

from fc_tf.model.engines.graph import Graph

LiteGraph = Graph
