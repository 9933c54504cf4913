site_name: sagnet-rp
strict: true
use_directory_urls: false
theme: {name: readthedocs, highlightjs: false}
extra_css: [site.css]
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, sagnet_rp]
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            show_labels: false
            filters: ["!^_", "!^model_config$"]

nav:
  - Home: index.md
  - Start here:
      - A table for a paper: tutorial-researcher.md
      - A model for a new site: tutorial-engineer.md
      - How it works: how-it-works.md
  - Train:
      - Training: training.md
      - Configs: configs.md
      - Data: data.md
      - What is held out: held-out.md
      - Your own Trainer: datamodules.md
      - Augmentation: augmentation.md
      - Methods: methods.md
      - Foundation backbones: foundation.md
      - Choosing a model: auto.md
      - Sweeps and tables: sweeps.md
      - Your own loss: algorithms.md
      - Your own layer: layers.md
  - Deploy:
      - Using a model: deploy.md
      - When to trust it: trust.md
      - Unlabelled images: adaptation.md
  - Measure:
      - Results: results.md
      - Speed: speed.md
      - Shape bias: shape-bias.md
      - Domain gap: domain-gap.md
  - Style:
      - Style transfer: style-transfer.md
      - Does projection help?: style-study.md
      - Random projection: random-projection.md
  - Reference:
      - Commands: reference/commands.md
      - Settings: reference/settings.md
      - Python API: reference/api.md
      - Limits: limits.md
      - Credits: credits.md
      - Changes: CHANGELOG.md
      - Contributing: CONTRIBUTING.md
