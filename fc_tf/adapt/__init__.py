"""Adapting a model's head to a new source: from unlabelled images, and from a few labels.

Without labels, the head descends the adaptation critic, a loss that `learn_critic` meta-learns.
It is not Feature-Critic's critic, which is in `methods` and trains a feature extractor.
"""
