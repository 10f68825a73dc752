"""The rows and targets for ResNet-50."""

from rows import SPEED, WARM, Row, Source, Target, faster


def resnet() -> list[Row]:
    def beside(label: str, batch: int, mode: str, target: Target, figure: str = "seconds") -> Row:
        peer = Source("resnet.py", f"{batch}/{mode}", figure)
        return Row(label, "ms", target, Source("wick", f"resnet/{batch}", figure), peer=peer)

    return [
        row
        for batch in (1, 128)
        for row in (
            beside(f"ResNet-50, batch {batch}, torch.compile", batch, "compiled", faster(1)),
            beside("  eager", batch, "eager", SPEED),
            Row("  one call and a wait", "ms", SPEED, Source("wick", f"resnet/{batch}", "latency_seconds")),
            beside("  first result, cold compile cache", batch, "compiled", faster(15), "first_seconds"),
            beside("  first result, warm compile cache", batch, f"compiled{WARM}", SPEED, "first_seconds"),
            beside("  first result, eager", batch, "eager", SPEED, "first_seconds"),
        )
    ]
