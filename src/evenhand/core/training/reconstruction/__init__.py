"""Wang and Wu: equalized explainability through data reconstruction."""
