name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
        gpu: [""]
        include:
          - { os: ubuntu-24.04, gpu: cuda }
          - { os: ubuntu-24.04, gpu: vulkan }
    runs-on: ${{ matrix.os }}
    env:
      CRABTALK_GPU: ${{ matrix.gpu }}
      CMAKE_CUDA_ARCHITECTURES: 50-virtual;61-virtual;70-virtual;75;80;86;89;90
    steps:
      - uses: actions/checkout@v4
      - if: matrix.gpu == 'cuda'
        run: sudo apt-get update && sudo apt-get install -y nvidia-cuda-toolkit
      - if: matrix.gpu == 'vulkan'
        run: sudo apt-get update && sudo apt-get install -y glslc libvulkan-dev spirv-headers
      - run: rustup toolchain install stable --profile minimal && rustup default stable
        shell: bash
      - run: .ci/release "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME" dist
        shell: bash
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.os }}${{ matrix.gpu }}
          path: dist

  publish:
    needs: build
    # A platform that fails to build does not hold back the others.
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes dist/*
        env:
          GH_TOKEN: ${{ github.token }}
