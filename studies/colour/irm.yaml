base: [recipe.yaml, irm]
algorithm: {args: {weight: 100, warmup: 0.25}}
