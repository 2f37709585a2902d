<?xml version="1.0" encoding="UTF-8"?>
<repomd xmlns="http://linux.duke.edu/metadata/repo" xmlns:rpm="http://linux.duke.edu/metadata/rpm">
  <revision>0</revision>
  <data type="primary">
    <checksum type="sha256">5305d53134d1a5234e33140fe4a3b26c90195c96d6629afcfa3b0435149643d2</checksum>
    <open-checksum type="sha256">3e255618511d4465ad8c822d15702259908ff4f34837822d87926424a367c608</open-checksum>
    <location href="repodata/5305d53134d1a5234e33140fe4a3b26c90195c96d6629afcfa3b0435149643d2-primary.xml.gz"/>
    <timestamp>0</timestamp>
    <size>800</size>
    <open-size>3248</open-size>
  </data>
  <data type="filelists">
    <checksum type="sha256">512a56840e9a3552078d2d1fd8b829d7412d7a9f663b037e8f003374da2d00c3</checksum>
    <open-checksum type="sha256">79830f1d8229837d13e9f3f40deaf24ccc28eb40622b6c29c3f827dec835368c</open-checksum>
    <location href="repodata/512a56840e9a3552078d2d1fd8b829d7412d7a9f663b037e8f003374da2d00c3-filelists.xml.gz"/>
    <timestamp>0</timestamp>
    <size>348</size>
    <open-size>619</open-size>
  </data>
  <data type="other">
    <checksum type="sha256">3ce79edec2f79df3a3efbd7933a540a5f0617b3d5f49c0fa0ec1a6a514ee610b</checksum>
    <open-checksum type="sha256">cba2322d31a003752b19950076b7e065d74f499d3f52de2bc59d0b2ef9c0e00d</open-checksum>
    <location href="repodata/3ce79edec2f79df3a3efbd7933a540a5f0617b3d5f49c0fa0ec1a6a514ee610b-other.xml.gz"/>
    <timestamp>0</timestamp>
    <size>347</size>
    <open-size>615</open-size>
  </data>
</repomd>
