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
  - How to:
      - Segment a customer table: real-tables.md
      - Say what a column means: columns.md
      - Name the segments and hand them over: segments.md
      - State the clusters as rules: rules.md
      - Find and explain odd rows: outliers.md
      - Guide a fit with known classes: known.md
      - Fit a model for each group: groups.md
      - Find topics in embeddings: embeddings.md
      - Cluster sparse rows: sparse.md
      - Choose the number of clusters and the method: choosing.md
      - Fit other shapes: shapes.md
      - Describe and draw the clusters: pictures.md
      - Check that the clusters are real: trust.md
      - Read files, frames and arrays: inputs.md
      - Read CSV and JSON Lines: text-files.md
      - Use Delta Lake and Iceberg tables: tables.md
      - Label new data: prediction.md
      - Serve a model: serving.md
      - Label rows in SQL: sql.md
      - Run on a cluster: clusters.md
      - Fit more rows than memory holds: scale.md
      - Refit and keep the cluster ids: refits.md
      - Add rows to a model: updates.md
      - Keep a job's model up to date: update-jobs.md
      - Schedule a nightly refit: prefect.md
      - Hold back or roll back a bad run: publishing.md
  - How it works:
      - auto.md
      - mixtures.md
      - kmeans.md
      - kmedoids.md
      - linkage.md
      - distances.md
  - Reference:
      - configuration.md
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
