<?xml version="1.0" encoding="UTF-8"?>
<!-- Weka, whose J48 is the reference for the tree. Nothing is built. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>streamkpi</groupId>
  <artifactId>reference</artifactId>
  <version>1</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>nz.ac.waikato.cms.weka</groupId>
      <artifactId>weka-stable</artifactId>
      <version>3.8.6</version>
    </dependency>
  </dependencies>
</project>
