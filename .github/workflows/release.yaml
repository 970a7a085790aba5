name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write

jobs:
  release:
    # The binary needs at least the glibc that it was built with, so this is an old one.
    runs-on: ubuntu-22.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup update stable
      - run: cargo xtask dist
      # The pattern matches nothing, and the step fails, unless the tag is the crate's version.
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes target/dist/seedlet-"${GITHUB_REF_NAME#v}"-*.tar.gz
        env:
          GH_TOKEN: ${{ github.token }}
