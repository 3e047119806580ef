from streamkpi.accumulators.classes import ClassAccumulator

TOTALS: dict[str, int]

class MultilabelAccumulator(ClassAccumulator):
    def update(self, y_true: object, y_pred: object, *, weight: object = 1.0) -> None: ...
