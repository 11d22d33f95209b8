name: 
channels:
  - conda-forge
dependencies:
  - _openmp_mutex=4.5=20_gnu
  - bzip2=1.0.8=hda65f42_10
  - ca-certificates=2026.10.18=hbd8a1cb_0
  - ld_impl_linux-64=2.46.1=default_hbd61a6d_103
  - libexpat=2.8.5=hd2095e1_0
  - libffi=3.7.0=h81df57d_1
  - libgcc=16.2.0=ha9f2e26_7
  - libgomp=16.2.0=he0feb66_7
  - liblzma=5.8.3=hb03c661_1
  - libnsl=2.0.1=hb9d3cd8_1
  - libpython=3.11.17=ha57cdbe_2_cpython
  - libsqlite=3.54.1=h0737f62_100
  - libstdcxx=16.2.0=h934c35e_7
  - libuuid=2.42.4=hcfc3c73_0
  - libxcrypt=4.4.38=h280c20c_0
  - libzlib=1.3.2=h25fd6f3_3
  - msgpack-python=1.2.3=py311h4c6fd42_0
  - ncurses=6.6=hdb14827_1
  - openssl=3.6.5=h781a0a9_0
  - packaging=26.3=pyhc364b38_0
  - pip=26.2.1=pyh8b19718_0
  - python=3.11.17=h5f976f7_2_cpython
  - python_abi=3.11=9_cp311
  - pyyaml=6.0.3=py311h3778330_1
  - readline=8.3=hd6e31c0_1
  - setuptools=84.0.0=pyh332efcf_0
  - six=1.17.0=pyhe01879c_1
  - tk=8.6.13=noxft_h1df4ec4_4
  - typing_extensions=4.16.0=pyhcf101f3_0
  - tzdata=2026c=h151e31d_0
  - wheel=0.48.0=pyhd8ed1ab_0
  - yaml=0.2.5=hebe6cf0_3
  - zstd=1.5.7=hb78ec9c_7
  - pip:
    - idna==3.6

prefix: "/srv/trainer"
