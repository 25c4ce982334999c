"""The review page: label the most useful images, while the model learns from each."""

from fc_tf.serve.review.routes import review_router

__all__ = ["review_router"]
