# The site's settings. build_site.py adds the menu, and runs Zensical in build/.
site_name: gluon_reid
docs_dir: pages
site_dir: site
use_directory_urls: false # so that the built pages also open from a folder
extra_css: [site.css]

theme:
  font: false # or each reader's browser would fetch fonts from Google
  features: [content.code.copy, navigation.sections, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search:
      separator: '[\s\-_.,()]+' # so that "detections" finds evaluate_detections
  - mkdocstrings:
      handlers:
        python:
          paths: [..]
          options:
            allow_inspection: false # the source is read, never imported: no framework is needed
            extensions: [../docs/site_examples.py]
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_overloads: false # they serve type checkers, and would bury the real signature
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            line_length: 80
            docstring_options: { warnings: false } # one entry may describe `height, width`
            docstring_section_style: list
