name: 
channels:
  - conda-forge
dependencies:
  - _openmp_mutex=4.5
  - bzip2=1.0.8
  - ca-certificates=2026.10.18
  - ld_impl_linux-64=2.46.1
  - libexpat=2.8.5
  - libffi=3.7.0
  - libgcc=16.2.0
  - libgomp=16.2.0
  - liblzma=5.8.3
  - libnsl=2.0.1
  - libpython=3.11.17
  - libsqlite=3.54.1
  - libstdcxx=16.2.0
  - libuuid=2.42.4
  - libxcrypt=4.4.38
  - libzlib=1.3.2
  - msgpack-python=1.2.3
  - ncurses=6.6
  - openssl=3.6.5
  - packaging=26.3
  - pip=26.2.1
  - python=3.11.17
  - python_abi=3.11
  - pyyaml=6.0.3
  - readline=8.3
  - setuptools=84.0.0
  - six=1.17.0
  - tk=8.6.13
  - typing_extensions=4.16.0
  - tzdata=2026c
  - wheel=0.48.0
  - yaml=0.2.5
  - zstd=1.5.7
  - pip:
    - idna==3.6

prefix: "/srv/trainer"
