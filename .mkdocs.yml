site_name: chanflow
nav:
  - tutorial.md
  - chains.md
  - select.md
  - pipelines.md
  - branches.md
  - errors.md
  - resuming.md
  - placement.md
  - control.md
  - refusals.md
  - overload.md
  - observing.md
  - recipes.md
  - from-trio.md
  - comparison.md
  - performance.md
  - architecture.md
  - api.md
theme: readthedocs
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            inherited_members: true
            filters: ["!^_"]
            show_source: false
            show_bases: false
            separate_signature: false
validation:
  anchors: warn
