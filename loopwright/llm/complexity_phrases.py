"""What the complexity gate looks for, by language.

A phrase is one line of slots, and a slot is a choice of words such as `look|looking`. Case and accents are ignored.

    ^      before the first slot: it starts a clause or follows a lead-in, as an order does and a noun does not
    #      a number
    ...    before the last slot: a few words of the same sentence may come between
    word+  the word may carry one of the language's `suffixes`
"""

# ruff: noqa: RUF001 (Arabic letters are meant here, not their Latin look-alikes)
from typing import NamedTuple


class Language(NamedTuple):
    """The phrases of a language that is matched in whole words, and the grammar around them."""

    phrases: str
    lead_ins: str
    """Words that may stand just before an order."""
    question_words: str
    """Words that open a question, for those who type no question mark."""
    prefixes: str = ""
    """Clitics that any word may carry."""
    suffixes: str = ""


ENGLISH = Language(
    lead_ins="please pls plz kindly you u and then now also just to me s hey hi ok okay quickly go",
    question_words="what whats why how which who when where can could should is are does",
    phrases="""
        search for|online|the|my|our|this|about
        web|internet|online|google search
        ^ search|google|research|browse|investigate|find|locate|fetch|retrieve|scrape|check|verify|list
        look|looking up|into
        look it|this|that|them up
        look|looking|searching for
        latest|newest|headlines|news|weather
        current|live|today ... price|prices|rate|rates|status|version|score
        stock|share|exchange price|prices|rate|rates
        near me
        calculate|recalculate|compute
        ^ solve|convert|count|multiply|divide|estimate|simulate|sum
        work|figure out
        add up
        square root
        # times|plus|minus|divided|multiplied|percent
        create|generate
        ^ build|draw|plot|implement|export|save|download|upload|install|deploy|run|execute|send|delete|schedule|book
        make|write|prepare|draft|need|give ... file|script|program|report|chart|graph|table|spreadsheet|list|slides
        analyse|analyze
        ^ compare|evaluate|inspect|audit|debug|extract|examine
        do|run|perform|need|want ... analysis|comparison|calculation|search
    """,
)

FRENCH = Language(
    lead_ins="stp svp plaît et puis ensuite alors tu vous peux pouvez me moi de bonjour salut",
    question_words="pourquoi comment quel quelle quels quelles combien qui quand où est qu",
    phrases="""
        cherche|cherches|cherchez|chercher|recherchez|rechercher
        ^ recherche|trouve|trouvez|trouver|vérifie|vérifiez|vérifier|récupère|récupérez|récupérer|listez|lister
        ^ liste les|moi|tous|toutes|des
        renseigne|renseignez toi|vous
        sur internet|google
        météo|actualité|actualités
        dernières nouvelles|infos|informations
        taux de change
        prix|cours|version actuel|actuels|actuelle
        calcule|calcules|calculez|calculer|recalcule
        ^ résous|résolvez|résoudre|convertis|convertissez|convertir|additionne|multiplie|divise|estimez
        combien font
        racine carrée
        # fois|moins|divisé|multiplié
        créez|créer|générez|générer
        crée|crées|génère un|une|le|les|des|moi
        ^ construis|dessine|dessinez|exporte|enregistre|télécharge|téléchargez|télécharger|installe|exécute|exécuter
        ^ envoie|envoyez|envoyer|supprime|supprimez|supprimer|réserve|réservez|réserver|planifie
        fais|faites|faire|écris|écrivez|rédige|prépare ... fichier|script|programme|rapport|graphique|tableau|liste
        analysez|analyser
        ^ compare|comparez|comparer|évalue|évaluez|évaluer|examinez|extrais|extraire
        fais|faites|faire|lance|besoin ... analyse|recherche|recherches|calcul|comparaison|comparatif
    """,
)

GERMAN = Language(
    lead_ins="bitte und dann danach jetzt mal hallo",
    question_words="warum wieso weshalb wie was welche welcher welches wer wann wo kannst können",
    phrases="""
        suche|suchen|raussuchen|heraussuchen|recherchiere|recherchier|recherchieren|googeln
        such mir|uns|mal|bitte|nach|im|ein|eine|einen|den|das
        ^ finde|finden|prüf|prüfe|prüfen|überprüf|überprüfe|überprüfen
        schau|schaue|schauen|sieh|guck|schlag|schlage|schlagen ... nach
        nachschauen|nachsehen|nachschlagen|nachzuschlagen|herausfinden|rausfinden|herauszufinden|auflisten
        liste|listen ... auf
        im internet|netz|web
        wetter|wettervorhersage|schlagzeilen|wechselkurs|aktienkurs|neueste|neuesten|neuester
        aktuelle|aktuellen|aktueller ... preis|preise|kurs|stand|version|nachrichten
        berechne|berechnen|errechne|ausrechnen|auszurechnen|umrechnen|umzurechnen|zusammenrechnen|quadratwurzel
        ^ rechne|rechnen|löse|zähle|addiere|multipliziere|konvertiere
        # geteilt|prozent
        # mal|hoch #
        erstell|erstelle|erstellen|erstellst|erzeuge|generier|generiere|generieren|anlegen|anzulegen|herunterladen
        ^ leg|lege|legen ... an
        ^ lad|lade|laden ... herunter|runter|hoch
        ^ führ|führe|führen ... aus|durch
        ^ baue|zeichne|exportiere|speichere|installiere|sende|schick|schicke|lösch|lösche|buche|reserviere
        mach|mache|schreib|schreibe|brauche ... datei|skript|programm|bericht|diagramm|tabelle|liste|analyse
        analysier|analysiere|analysieren|auswerten|auszuwerten|untersuche|vergleichen
        ^ wert|werte|werten ... aus
        ^ vergleich|vergleiche|extrahiere
    """,
)

SPANISH = Language(
    lead_ins="favor porfa y luego después ahora puedes podrías puede podría me hola oye",
    question_words="por qué cómo cuál cuáles cuánto cuánta cuántos cuántas quién cuándo dónde puedes",
    suffixes="me nos le lo la los las melo mela",
    phrases="""
        buscar+|busque+|busques|busco|investigar+|investigues|averigua+|averiguar+|averigües
        ^ busca+|buscas|investiga+|encuentra+|encontrar+|consulta+|comprueba+|comprobar+|verifica+|revisa+|enumera+
        ^ lista los|las|todos|todas
        en internet|google
        noticias|pronóstico|cotización
        qué tiempo hace|hará
        tipo de cambio
        precio|precios|versión actual|actuales
        calcula+|calcular+
        ^ resuelve+|resolver+|convierte+|convertir+|suma+|multiplica+|divide+
        cuánto es|son #
        raíz cuadrada
        # dividido|multiplicado
        # por|más|menos #
        crear+|generar+|genérame
        ^ crea|genera|construye+|dibuja+|grafica|exporta+|guarda+|descarga+|descargar+|instala+|ejecuta+|ejecutar+
        créame un|una|el|la
        ^ envía+|enviar+|manda+|borra+|elimina+|reserva+|reservar+
        haz+|hacer+|escribe+|prepara+|necesito|dame ... archivo|script|programa|informe|gráfico|gráfica|tabla|lista
        analiza+|analizar+|analice|analices
        ^ compara+|comparar+|evalúa+|evaluar+|examina+|extrae+
        haz+|hacer+|realiza+|necesito ... análisis|búsqueda|cálculo|comparación|comparativa
    """,
)

ARABIC = Language(
    lead_ins="فضلك سمحت رجاء أرجو ممكن ثم الآن أن يمكنك تقدر",
    question_words="لماذا كيف ما ماذا هل كم متى أين ليش",
    prefixes="و ف ب ل ال وال بال لل",
    suffixes="ي وا ه ها هم لي لنا",
    phrases="""
        ابحث+|تبحث+|فتش+|أوجد|استخرج+|اعثر+
        بحث عن|في
        ^ دور لي|على
        ^ تحقق+|تأكد+|افحص+|اسرد+|اجلب+
        في|على إنترنت|جوجل|نت
        طقس|أحدث
        آخر|أهم أخبار
        سعر|أسعار ... اليوم|الآن|حاليا|الحالي|صرف
        احسب+|تحسب+
        حساب ... مجموع|متوسط|نسبة|تكلفة|ضريبة
        ^ حل معادلة|مسألة
        ^ حول|اجمع|اضرب|اقسم #
        كم يساوي|ناتج|حاصل
        جذر تربيعي
        # ضرب|زائد|ناقص|تقسيم|قسمة
        أنشئ+|تنشئ+|إنشاء|اصنع+|ارسم+|ترسم+
        ^ صمم+|أرسل+|ترسل+|احذف+|احجز+|احفظ+|نفذ+
        اعمل+|اكتب+|جهز+|أعطني|أريد ... ملف|ملفا|برنامج|برنامجا|تقرير|تقريرا|جدول|جدولا|قائمة|مخطط|سكريبت
        حلل+|تحلل+|قارن+|تقارن+
        ^ تحليل|مقارنة
        قم|أريد|أحتاج|اعمل+ ... تحليل|تحليلا|بحث|بحثا|مقارنة|حساب
    """,
)

LANGUAGES = (ENGLISH, FRENCH, GERMAN, SPANISH, ARABIC)

# Korean joins endings to a stem and is spaced loosely, so these slots may be parts of words, with or without a space
# between them. A slot may be empty, and `$` is the end of a sentence.
KOREAN = """
    검색|조사|조회|확인|계산|환산|변환|생성|분석|비교|집계|추출|나열 을|를| 좀| 해|하|부탁
    실행|설치|저장|삭제|예약|다운로드 을|를| 좀| 해|하|부탁
    search|check|compare|analysis|download 을|를| 좀| 해|하|부탁
    검색|조사|조회|계산|생성|분석|비교 좀|$
    찾아|알아|구해|풀어 봐|보|줘|주|줄
    만들어|그려|보내 줘|주|줄|봐
    파일|스크립트|프로그램|보고서|그래프|차트|목록|리스트 을|를|로|으로| 좀| 작성|만들|정리|뽑아|짜
    날씨|뉴스|환율|주가 $|좀|알려|어때|어떤|는|가|를|얼마
    최신|실시간|곱하기|나누기|더하기|제곱근
"""
KOREAN_QUESTION_ENDINGS = ("나요", "까요", "니까", "가요", "는지", "을까", "할까")

# Whatever the language, an address or a file has to be opened, and a sum has to be worked out.
UNIVERSAL = r"""
    https?://|\bwww\.
    \w\.(?:csv|tsv|xlsx?|pdf|docx?|pptx?|json|ya?ml|txt|log|sql|zip|py)(?![a-z])
    \d\)? ?[+*×÷^] ?\(?\d
    \d [/x] \d
    \d ?[%٪] ?(?:of|de|von|من) \d
"""
