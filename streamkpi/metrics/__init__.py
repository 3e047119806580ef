"""One bundle of metrics per task. Formulas are plain functions of the accumulated counts."""
