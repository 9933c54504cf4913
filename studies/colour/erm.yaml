base: [recipe.yaml, erm]
