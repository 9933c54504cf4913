base: [recipe.yaml, methods/irm]
algorithm: {args: {weight: 100, warmup: 0.25}}
