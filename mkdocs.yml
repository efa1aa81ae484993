site_name: crnjax
site_description: Chemical reaction networks and gene circuits that compute, in JAX

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

nav:
  - Overview: index.md
  - Models:
      - simulating.md
      - format.md
      - sbml.md
      - events.md
      - stochastic.md
      - theory.md
      - fitting.md
      - scaling.md
  - Networks that infer:
      - em.md
      - tables.md
      - em-paper.md
  - Circuits that classify:
      - perceptron.md
      - The perceptron paper: perceptron-paper.md
  - Reference:
      - cli.md
      - api.md
      - sharp-edges.md
      - performance.md
      - architecture.md

exclude_docs: reference.py

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false # a class documents the arguments of its __init__
            docstring_section_style: list
            extensions: [docs/reference.py]
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
