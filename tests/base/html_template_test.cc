#include "base/html_template.h"
#include "tests/support/assertions.h"

namespace shakedown {

namespace {

TEST(HtmlTemplate, RepeatsSectionsAndEscapesAllText) {
  const TemplateData data{{{"title", "<b>&\"'{{title}}"}},
                          {{"rows", {{{{"cell", "1"}}}, {{{"cell", "<2>"}}}}}, {"none", {}}}};
  EXPECT_EQ(
      RenderHtml("<h1>{{title}}</h1>{{#rows}}<td>{{cell}}{{/rows}}{{#none}}x{{/none}}.", data),
      "<h1>&lt;b&gt;&amp;&quot;&#39;{{title}}</h1><td>1<td>&lt;2&gt;.");
  EXPECT_ERROR(kFatal, "no absent", RenderHtml("{{absent}}", data));
  EXPECT_ERROR(kFatal, "no {{/rows}}", RenderHtml("{{#rows}}", data));
}

}  // namespace

}  // namespace shakedown
