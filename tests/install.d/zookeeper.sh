# ZooKeeper's jars come from Debian's packages, unpacked so that no system service starts.
# Without apt, put the jars from the lib folder of a ZooKeeper release in $servers/zookeeper/lib.
install_zookeeper() {
  local prefix=$servers/zookeeper unpacked deb jar
  if [ ! -d "$prefix/lib" ]; then
    command -v apt-get >/dev/null || {
      echo "tests/install: without apt-get, copy the lib folder of ZooKeeper 3.8 to $prefix/lib" >&2
      exit 1
    }
    echo "installing zookeeper"
    unpacked=$prefix/unpacked
    rm -rf "$unpacked"
    mkdir -p "$unpacked/lib" "$unpacked/lists/partial"
    (
      cd "$unpacked"
      packages=(libzookeeper-java libslf4j-java libdropwizard-metrics-java libsnappy-java libcommons-io-java)
      # Package lists of its own need no root, and serve when the system's are missing or old.
      own=(-o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD")
      apt-get -qq download "${packages[@]}" ||
        { apt-get -qq "${own[@]}" update && apt-get -qq "${own[@]}" download "${packages[@]}"; }
      for deb in *.deb; do dpkg-deb --extract "$deb" .; done
      for jar in zookeeper zookeeper-jute slf4j-api slf4j-simple metrics-core snappy-java commons-io; do
        cp --dereference "usr/share/java/$jar.jar" lib/
      done
    )
    mv "$unpacked/lib" "$prefix/lib"
    rm -rf "$unpacked"
  fi
  if [ ! -x "$prefix/java" ]; then
    command -v java >/dev/null || conda_forge openjdk 'openjdk=17'
    ln -sf "$(command -v java || echo "$servers/openjdk/bin/java")" "$prefix/java"
  fi
}
install_zookeeper
