<?xml version="1.0"?>
<ruleset name="Tapline">
  <arg name="extensions" value="php"/>
  <rule ref="PSR12">
    <!-- The host has no autoloader, and keeps the small classes of one job in one file. -->
    <exclude name="PSR1.Classes.ClassDeclaration.MultipleClasses"/>
  </rule>
</ruleset>
