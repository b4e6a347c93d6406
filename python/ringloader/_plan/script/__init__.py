"""Scripts: the code of a dataset and a collate function, as steps that the core runs."""
