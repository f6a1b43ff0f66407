#include "engine/text/jinja/built_in_templates.h"

#include "absl/strings/str_cat.h"

namespace baton::jinja {
namespace {

// DeepSeek publishes these formats as Python. The turns and their markup are DeepSeek's, but the words that
// introduce the tools are ours. V4 makes one turn of neighbouring results and user messages.
constexpr std::string_view kDeepSeek = R"jinja(
{%- set thinks = thinking or enable_thinking -%}
{%- set list_tag = '｜DSML｜tool_calls' if v4 else '｜DSML｜function_calls' -%}
{%- set state = namespace(last_question=-1, call_ids=[], results=[]) -%}

{%- macro invoke(name, arguments) -%}
  {{- '<｜DSML｜invoke name="' + name + '">\n' -}}
  {%- if arguments and arguments is not mapping -%}
    {{- raise_exception('the arguments of a call to ' + name + ' must be a JSON object') -}}
  {%- endif -%}
  {%- for key, value in (arguments or {}).items() -%}
    {{- '' if loop.first else '\n' -}}
    {{- '<｜DSML｜parameter name="' + key + '" string="' + ('true' if value is string else 'false') + '">' -}}
    {{- (value if value is string else value | tojson) + '</｜DSML｜parameter>' -}}
  {%- endfor -%}
  {{- '\n</｜DSML｜invoke>\n' -}}
{%- endmacro -%}

{%- macro introduce_tools() -%}
  {{- '\n\n## Tools\n\nCall one or more of the tools below with this markup, after any reasoning:\n\n' -}}
  {{- '<' + list_tag + '>\n' + invoke('$TOOL', {'$TEXT': 'as it is', '$OTHER': ['in JSON']}) -}}
  {{- '</' + list_tag + '>\n\nKeep to their names and schemas:\n\n' -}}
  {%- for tool in tools -%}{{- tool.function | tojson + '\n' -}}{%- endfor -%}
{%- endmacro -%}

{%- for message in messages -%}
  {%- if message.role == 'user' or (v4 and message.role == 'tool') -%}
    {%- set state.last_question = loop.index0 -%}
  {%- endif -%}
{%- endfor -%}

{{- '<｜begin▁of▁sentence｜>' -}}
{{- messages[0].content or '' if messages[0].role == 'system' else '' -}}
{{- introduce_tools() if tools else '' -}}
{%- for message in messages -%}
  {%- set text = message.content or '' -%}
  {%- set before = '' if loop.first else loop.previtem.role -%}
  {%- set after = ('assistant' if add_generation_prompt else '') if loop.last else loop.nextitem.role -%}
  {%- set shows_thought = thinks and (loop.index0 >= state.last_question or (v4 and tools)) -%}
  {%- set opening = '<think>' if shows_thought else '</think>' -%}

  {%- if message.role == 'system' -%}
    {{- '' if loop.first else text -}}
  {%- elif message.role == 'assistant' -%}
    {{- (message.reasoning_content or message.reasoning or '') + '</think>' if shows_thought else '' -}}
    {{- text -}}
    {%- if message.tool_calls -%}
      {%- set state.call_ids = message.tool_calls | map(attribute='id') | list -%}
      {{- '\n\n<' + list_tag + '>\n' -}}
      {%- for call in message.tool_calls -%}{{- invoke(call.function.name, call.function.arguments) -}}{%- endfor -%}
      {{- '</' + list_tag + '>' -}}
    {%- endif -%}
    {{- '<｜end▁of▁sentence｜>' -}}
  {%- elif message.role not in ['user', 'tool'] -%}
    {{- raise_exception('this model has no role ' + message.role) -}}
  {%- elif v4 -%}
    {%- if message.role == 'user' or before != 'tool' -%}
      {{- '\n\n' if before in ['user', 'tool'] else '<｜User｜>' -}}
    {%- endif -%}
    {%- if message.role == 'user' -%}
      {{- text -}}
    {%- else -%}
      {#- Results have no ids, so they come in the order of their calls. -#}
      {%- set place = state.call_ids.index(message.tool_call_id) if message.tool_call_id in state.call_ids else 0 -%}
      {%- set state.results = state.results + [{'place': place, 'text': '<tool_result>' + text + '</tool_result>'}] -%}
      {%- if after != 'tool' -%}
        {{- state.results | sort(attribute='place') | join('\n\n', attribute='text') -}}
        {%- set state.results = [] -%}
      {%- endif -%}
    {%- endif -%}
    {{- '<｜Assistant｜>' + opening if after == 'assistant' else '' -}}
  {%- elif message.role == 'user' -%}
    {{- '<｜User｜>' + text + ('<｜Assistant｜>' + opening if after else '') -}}
  {%- else -%}
    {{- '' if before == 'tool' else '\n\n<function_results>' -}}
    {{- '\n<result>' + text + '</result>' -}}
    {{- '' if after == 'tool' else '\n</function_results>' + ('\n\n' + opening if after else '') -}}
  {%- endif -%}
{%- endfor -%}
)jinja";

}  // namespace

std::optional<std::string> BuiltInTemplate(std::string_view model_type) {
  if (model_type != "deepseek_v32" && model_type != "deepseek_v4") return std::nullopt;
  return absl::StrCat("{%- set v4 = ", model_type == "deepseek_v4" ? "true" : "false", " -%}", kDeepSeek);
}

}  // namespace baton::jinja
