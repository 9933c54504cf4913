base: [recipe.yaml, vrex]
algorithm: {args: {weight: 100, warmup: 0.25}}
