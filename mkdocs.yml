site_name: cfreg
site_dir: build/site
hooks: [docs/hooks.py]
exclude_docs: hooks.py
not_in_nav: |
  results/*
  integrations/*
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false
extra_css: [site.css]
markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_", "^__call__$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: README.md
  - Tutorials:
      - A network on a table: tutorials/network.md
      - A lender's trees: tutorials/lender.md
      - A text model: tutorials/text.md
      - Images with a confounder: tutorials/images.md
  - Guides:
      - guides/choosing.md
      - guides/other-outputs.md
      - guides/inputs.md
      - guides/probabilities.md
      - guides/loops.md
      - guides/frameworks.md
      - guides/representation.md
      - guides/trees.md
      - guides/repair.md
      - guides/audit.md
      - guides/files.md
      - guides/comparing.md
  - Explanation:
      - explanation/limits.md
      - explanation/reading.md
      - explanation/method.md
      - results.md
  - Reference:
      - All names: api.md
      - reference/regularizer.md
      - reference/inputs.md
      - reference/audit.md
      - reference/trees.md
      - reference/repair.md
      - reference/research.md
  - Project:
      - CHANGELOG.md
      - CONTRIBUTING.md
