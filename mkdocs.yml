site_name: sagnet-rp
strict: true
use_directory_urls: false
theme:
  name: material
  font: false
  features: [navigation.sections, search.highlight, content.code.copy]
extra_css: [site.css]
extra_javascript: [search-flags.js]
extra:
  polyfills: [iframe-worker.js]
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
  - search:
      separator: '[\s\-,:=()\[\]"`/]+|\.(?!\d)'
  - offline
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
  - Start:
      - Installing: install.md
      - A table for a paper: tutorial-researcher.md
      - A model for a new site: tutorial-engineer.md
      - How it works: how-it-works.md
  - Guides:
      - Data: data.md
      - What is held out: held-out.md
      - Configs: configs.md
      - Training: training.md
      - Augmentation: augmentation.md
      - Backbones: backbones.md
      - Methods: methods.md
      - Your own method: algorithms.md
      - Your own Trainer: datamodules.md
      - Sweeps and tables: sweeps.md
      - Choosing a model: auto.md
      - A new site: new-site.md
      - Using and exporting: deploy.md
      - Shape bias and domain gap: shape-bias.md
      - Style transfer: style-transfer.md
      - Random projection: random-projection.md
  - Results:
      - Accuracy: results.md
      - Speed: speed.md
  - Reference:
      - Commands: reference/commands.md
      - Settings: reference/settings.md
      - Python API: reference/api.md
      - The run folder: reference/run-folder.md
      - Limits: limits.md
      - Credits: credits.md
      - Changes: CHANGELOG.md
      - Contributing: CONTRIBUTING.md
