<!DOCTYPE qgis PUBLIC 'http://mrcc.com/qgis.dtd' 'SYSTEM'>
<qgis version="3.22.0" styleCategories="Symbology|Fields|Forms">
  <renderer-v2 type="categorizedSymbol" attr="{{ field }}">
    <categories>
      {%- for value in colors %}
      <category symbol="{{ loop.index0 }}" value="{{ value }}" label="{{ value | replace('_', ' ') }}" render="true"/>
      {%- endfor %}
    </categories>
    <symbols>
      {%- for color in colors.values() %}
      <symbol name="{{ loop.index0 }}" type="{{ 'line' if width else 'marker' }}" alpha="1">
        <layer class="{{ 'SimpleLine' if width else 'SimpleMarker' }}" enabled="1">
          <Option type="Map">
            {%- if width %}
            <Option name="line_color" type="QString" value="{{ color | join(',') }},255"/>
            <Option name="line_width" type="QString" value="{{ width }}"/>
            <Option name="capstyle" type="QString" value="flat"/>
            {%- else %}
            <Option name="color" type="QString" value="{{ color | join(',') }},255"/>
            <Option name="outline_color" type="QString" value="30,30,30,255"/>
            <Option name="size" type="QString" value="2.6"/>
            {%- if marker %}
            <Option name="name" type="QString" value="{{ marker }}"/>
            {%- endif %}
            {%- endif %}
          </Option>
        </layer>
      </symbol>
      {%- endfor %}
    </symbols>
  </renderer-v2>
  {%- if not width %}
  <fieldConfiguration>
    <field name="photo">
      <editWidget type="ExternalResource">
        <config>
          <Option type="Map">
            <Option name="DocumentViewer" type="int" value="1"/>
            <Option name="RelativeStorage" type="int" value="2"/>
            <Option name="FileWidget" type="bool" value="true"/>
            <Option name="PropertyCollection" type="Map">
              <Option name="type" type="QString" value="collection"/>
              <Option name="properties" type="Map">
                <Option name="propertyRootPath" type="Map">
                  <Option name="active" type="bool" value="true"/>
                  <Option name="type" type="int" value="3"/>
                  <Option name="expression" type="QString" value="file_path(layer_property(@layer, 'path'))"/>
                </Option>
              </Option>
            </Option>
          </Option>
        </config>
      </editWidget>
    </field>
  </fieldConfiguration>
  {%- endif %}
</qgis>
