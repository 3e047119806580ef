"""The label join of a store of format 1, which kept each prediction and each id apart."""
