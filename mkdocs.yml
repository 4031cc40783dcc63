site_name: daskcluster
site_dir: out/site
# Pages are then plain files, which open without a server.
use_directory_urls: false
exclude_docs: "/*.py"
hooks: [docs/hooks.py]

theme:
  name: readthedocs
  # It would come from a CDN. Pygments colours the code while the site is built.
  highlightjs: false
  navigation_depth: 3
extra_css: [style.css]

nav:
  - index.md
  - Using it:
      - auto.md
      - choosing.md
      - inputs.md
      - text-files.md
      - tables.md
      - real-tables.md
      - shapes.md
      - pictures.md
      - trust.md
      - configuration.md
      - prediction.md
  - Running it:
      - clusters.md
      - scale.md
      - prefect.md
      - refits.md
      - publishing.md
      - serving.md
  - Algorithms:
      - mixtures.md
      - kmeans.md
      - kmedoids.md
      - linkage.md
      - distances.md
  - Reference:
      - api.md
      - model-format.md
      - benchmarks.md
  - Working on it:
      - architecture.md
      - contributing.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/extensions.py]
            docstring_options: {warn_missing_types: false, returns_multiple_items: false}
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            line_length: 90
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
