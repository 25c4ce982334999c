"""Times PyTorch's forward pass from uint8 images to features, and prints one line of JSON.

Run it with an interpreter that has torch and transformers. The weights are random.
"""

import argparse
import json
import statistics
import time

import torch
import transformers

WARM_UP_BATCHES = 3
MEAN = 255 * torch.tensor([0.485, 0.456, 0.406])
STD = 255 * torch.tensor([0.229, 0.224, 0.225])


def build(backbone: str, size: int) -> torch.nn.Module:
    if backbone == "resnet18":
        resnet = transformers.ResNetConfig(
            layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512]
        )
        model = transformers.ResNetModel(resnet)
        # As in torchvision and timm.
        for module in model.modules():
            if isinstance(module, torch.nn.ReLU):
                module.inplace = True
        return model
    # Built at the size it is timed at, so that no pass resizes the position embeddings.
    return transformers.Dinov2Model(
        transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=size)
    )


@torch.inference_mode()
def median_ms(
    model: torch.nn.Module, images: torch.Tensor, layout: torch.memory_format, batches: int
) -> float:
    seconds = []
    for _ in range(WARM_UP_BATCHES + batches):
        start = time.perf_counter()
        pixels = ((images.float() - MEAN) / STD).permute(0, 3, 1, 2)
        model(pixels.contiguous(memory_format=layout)).pooler_output.flatten(1).numpy()
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds[WARM_UP_BATCHES:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", choices=("resnet18", "dinov2_small"), required=True)
    parser.add_argument("--size", type=int, default=112, help="side of the images in pixels")
    parser.add_argument("--batch", type=int, default=32, help="images in a batch")
    parser.add_argument("--batches", type=int, default=10, help="batches timed in each layout")
    args = parser.parse_args()

    torch.manual_seed(0)
    model = build(args.backbone, args.size).eval()
    images = torch.randint(256, (args.batch, args.size, args.size, 3), dtype=torch.uint8)
    layouts = {"contiguous": torch.contiguous_format, "channels_last": torch.channels_last}
    times = {
        name: median_ms(model.to(memory_format=layout), images, layout, args.batches)
        for name, layout in layouts.items()
    }
    fastest = min(times, key=times.__getitem__)
    machine = {"threads": torch.get_num_threads(), "torch": torch.__version__}
    print(json.dumps({"batch_ms": times[fastest], "layout": fastest, **vars(args), **machine}))


if __name__ == "__main__":
    main()
