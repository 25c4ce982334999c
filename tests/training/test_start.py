"""Published weights that a run never changed stay out of its checkpoints."""

import numpy as np
import toy

from fc_tf import make_config, train
from fc_tf.data.benchmark import plan_benchmark
from fc_tf.training.assembly import assemble, set_up_machine


def test_a_later_run_finds_the_frozen_weights_again(tmp_path, paint):
    for domain in ("home", "shop"):
        for colour in ("red", "blue"):
            paint(tmp_path / "photos" / domain / colour, colour, 2)
    settings = {"data_dir": tmp_path / "photos", "backbone": "resnet18", "image_size": 16}
    settings |= {"method": "agg", "steps": 0, "frozen_stages": 4, "head_init": "random"}
    torchvision = {"weights": "hf:timm/resnet18.tv_in1k"}
    train(make_config(settings | torchvision, export=False, run_dir=tmp_path / "run"))
    assert (tmp_path / "run/checkpoints/best.npz").stat().st_size < 100_000

    def weights(**more):
        config = make_config(settings, **more)
        engine, _ = assemble(config, plan_benchmark(config).load(), set_up_machine(config))
        return toy.flat([stage.get_weights() for stage in engine.method.network.backbone.stages])

    later = weights(weights="random", frozen_stages=2, init_from=tmp_path / "run")
    np.testing.assert_array_equal(later, weights(**torchvision))
