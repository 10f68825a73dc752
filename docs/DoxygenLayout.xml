<doxygenlayout version="1.0">
  <!-- A header's page starts with all of its opening comment, which says what aliases and what waits. -->
  <group>
    <detaileddescription title="About"/>
    <memberdecl>
      <namespaces visible="yes"/>
      <concepts visible="yes"/>
      <classes visible="yes"/>
      <typedefs/>
      <enums/>
      <functions/>
      <variables/>
      <membergroups visible="yes"/>
    </memberdecl>
    <memberdef>
      <typedefs/>
      <enums/>
      <functions/>
      <variables/>
    </memberdef>
  </group>
</doxygenlayout>
