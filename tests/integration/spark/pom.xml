<?xml version="1.0" encoding="UTF-8"?>
<!-- Lists Spark's Kafka connector, which pyspark does not bundle. Nothing is built. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>streamkpi</groupId>
  <artifactId>spark-kafka</artifactId>
  <version>1</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-sql-kafka-0-10_2.13</artifactId>
      <version>4.3.0</version>
      <exclusions>
        <exclusion>
          <groupId>org.apache.hadoop</groupId>
          <artifactId>*</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
  </dependencies>
</project>
