<?xml version="1.0" encoding="UTF-8"?>
<repomd xmlns="http://linux.duke.edu/metadata/repo" xmlns:rpm="http://linux.duke.edu/metadata/rpm">
  <revision>0</revision>
  <data type="primary">
    <checksum type="sha256">a6f29a6ec885f601ca238205ce33f2aab632a5f439577a3901fbd9c0ec31821b</checksum>
    <open-checksum type="sha256">eaae9a347e5e4fec799591750e69a2509faa56cf43234178813e06c32a24a05f</open-checksum>
    <location href="repodata/a6f29a6ec885f601ca238205ce33f2aab632a5f439577a3901fbd9c0ec31821b-primary.xml.gz"/>
    <timestamp>0</timestamp>
    <size>1208</size>
    <open-size>6752</open-size>
  </data>
  <data type="filelists">
    <checksum type="sha256">30cb3da4ed6ffb4430559a944b5f441804509cc14a0477d522c0bb6450d13fa3</checksum>
    <open-checksum type="sha256">ab47b3133281ce320b9c7e64ef5644e12185d368deab2f45d713061504470bb6</open-checksum>
    <location href="repodata/30cb3da4ed6ffb4430559a944b5f441804509cc14a0477d522c0bb6450d13fa3-filelists.xml.gz"/>
    <timestamp>0</timestamp>
    <size>556</size>
    <open-size>1170</open-size>
  </data>
  <data type="other">
    <checksum type="sha256">9cc4c00ba4a3ef378492c1e2eef9ad17233d22cbf0d51cc603a05aa6da09f29d</checksum>
    <open-checksum type="sha256">c698677e9977d68b6286c40e954a213fd246e953dd1b9826844ab0876df44fa5</open-checksum>
    <location href="repodata/9cc4c00ba4a3ef378492c1e2eef9ad17233d22cbf0d51cc603a05aa6da09f29d-other.xml.gz"/>
    <timestamp>0</timestamp>
    <size>555</size>
    <open-size>1166</open-size>
  </data>
  <data type="modules">
    <checksum type="sha256">69f8d52fa63e7325a6c6628af9f924be9b8cbfd88f83bdfb9cfb97cf512a63a2</checksum>
    <open-checksum type="sha256">0b8d6f0004fe6ed20e63ba13fb9b12dcaefb67cb0d5d2a13c4351d2b49621ec7</open-checksum>
    <location href="repodata/69f8d52fa63e7325a6c6628af9f924be9b8cbfd88f83bdfb9cfb97cf512a63a2-modules.yaml.gz"/>
    <timestamp>0</timestamp>
    <size>191</size>
    <open-size>240</open-size>
  </data>
</repomd>
